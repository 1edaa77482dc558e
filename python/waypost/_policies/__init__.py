"""The policies that steer a search (schedulers, searchers, stoppers), and what they can see."""
