"""Bridges from hosts to `Parser`.

`shared` holds every rule that more than one server needs. Each server has a folder, whose `__init__` is its entry
point. What an adapter changes in a server, beyond adding names to its registries, stands in that folder's `patches`.
"""
