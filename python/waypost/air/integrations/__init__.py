"""Ray's paths to the experiment trackers and to Keras."""
