"""Unmodified packages that are built on MXNet, compared with 1.9.1 by `make test-ecosystem`."""
