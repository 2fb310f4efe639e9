"""Celery worker settings. dagster-celery imports this module by name.

The broker and the backend come from CELERY_BROKER_URL and CELERY_RESULT_BACKEND.
"""

worker_concurrency = 1  # a run uses every core

# Together, these stop a busy worker from prefetching a run that an idle worker could execute.
worker_prefetch_multiplier = 1
task_acks_late = True
