"""The routes of the JSON API, a module for each topic. The pages call some of them as functions."""
