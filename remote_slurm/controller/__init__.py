"""The services: the controller's tick, and the watchdog."""
