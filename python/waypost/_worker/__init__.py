"""What runs in template and worker processes."""
