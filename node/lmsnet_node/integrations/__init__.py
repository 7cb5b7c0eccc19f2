"""Connects live sensors to their owner's tools: an MQTT broker, Home Assistant and Prometheus.

One process has one `Integrations`, however many sensors it serves. It holds a `Broker` and a `Metrics`, each only if
the settings ask for it, and only then are paho-mqtt and prometheus-client imported.

    settings = IntegrationSettings(mqtt="mqtt://broker.local", topic="greenhouse/+", home_assistant=True)

    def on_message(topic: str, payload: bytes) -> None:  # in the broker's thread, and never for a retained message
        name = sensor_name("greenhouse/+", topic)
        reading = readings[name].of_message(topic, payload)  # a `Readings` of live/lines.py; None if it has none

    integrations = Integrations(settings, "gateway greenhouse/+", warn, data.horizons)  # which may raise BadInput
    integrations.start(on_message)
    integrations.publish(step)  # for each `Step`; it never blocks
    integrations.trouble        # why output cannot be delivered, or ""
    integrations.close()        # waits for the lines; then see `losses`

settings.py        the options, and their checks
topics.py          from a topic to a sensor's name, and from a name to a topic
connection.py      one connection to a broker, from its login to its end
broker.py          connects again and again, and delivers the lines that wait
home_assistant.py  the discovery messages, and when they are due
metrics.py         the metrics, and their server
bundle.py          `Integrations`
"""
