"""From a format to states and transitions."""
