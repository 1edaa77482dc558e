"""The paths to the experiment trackers that Ray 2.0 and 2.1 have."""
