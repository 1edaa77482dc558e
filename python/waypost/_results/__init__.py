"""The results of trials and searches, as users read them."""
