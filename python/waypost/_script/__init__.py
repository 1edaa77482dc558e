"""Makes a trial's process like the script's: its definitions, settings and modules."""
