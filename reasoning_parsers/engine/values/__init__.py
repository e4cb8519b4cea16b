"""One reader for each notation of arguments."""
