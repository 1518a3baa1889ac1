"""Rules look at a run and raise findings. They are pure, so agents and workers share them."""
