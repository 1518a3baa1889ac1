"""One agent for each framework. Each runs in a process of its own, where `recipe` is the manual's code."""
