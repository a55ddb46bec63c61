"""Model calls at half price, through the provider's Message Batches.

A run stores its call and leaves its worker (`turns.py`). Any worker submits the calls that have gathered, collects the
results, and queues the runs again (`courier.py`).
"""
