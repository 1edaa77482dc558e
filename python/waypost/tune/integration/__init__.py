"""Callbacks for training frameworks. Each module needs its own framework, and no other."""
