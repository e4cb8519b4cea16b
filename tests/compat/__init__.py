"""What each release has promised: programs written against it keep working, and what users stored with it opens."""
