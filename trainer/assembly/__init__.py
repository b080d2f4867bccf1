"""Finds the components that opts name, binds their options and grafts them onto a trainer."""
