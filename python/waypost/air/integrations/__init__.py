"""Ray's paths to the experiment trackers."""
