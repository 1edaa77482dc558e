"""The charts: one template for each, which Python and the web page both fill in."""
