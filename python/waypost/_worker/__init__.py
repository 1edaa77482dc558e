"""What runs in template and worker processes, including the API that a trainable calls."""
