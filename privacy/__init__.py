"""Pseudonyms, digests and redaction, shared by agents, the gateway and workers."""
