"""What steers a search: schedulers, searchers and stoppers, and the views that they are given."""
