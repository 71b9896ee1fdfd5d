import pytest


@pytest.fixture
def connect():
    """Connects receivers for the length of the test."""
    connected = []

    def add(signal, receiver):
        signal.connect(receiver, weak=False)
        connected.append((signal, receiver))

    yield add
    for signal, receiver in connected:
        signal.disconnect(receiver)
