"""Ray Train's path to the Transformers integration."""
