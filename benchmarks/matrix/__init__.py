"""Every model, operation, interface and size, beside the fastest peer and the floor set by reading and BLAS."""
