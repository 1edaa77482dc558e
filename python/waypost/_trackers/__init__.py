"""Sends trials to MLflow and to Weights & Biases."""
