"""The gateway: one process with a node for each sensor and quantity behind an MQTT broker.

    service.py   the loop, which takes the broker's messages in, sends the lines out, and answers queries
    messages.py  from a message to the readings of its sensor
    core.py      `Gateway`, which makes the nodes and keeps them linked and saved; it needs no broker
    linking.py   the choice of each node's neighbours
    folder.py    what is kept across restarts
    settings.py  from the options to a plan for each quantity
    address.py   where a gateway answers queries

The nodes themselves run in `lmsnet/sensor/local_network.py`.
"""
