"""iWARP interoperability: the probe, scripted Chelsio peers, the port mapper and MPA's options."""
