"""The `finetune` job."""
