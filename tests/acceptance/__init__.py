"""Trials for tests/test_acceptance.py: each is one change to a call that both libraries accept."""
