from dcorlab.stats.probes import PROBE_ROWS, HeldOutPredictions, Probes, held_out_predictions, probe_score  # noqa: F401
