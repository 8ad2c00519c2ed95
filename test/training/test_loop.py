from itertools import count

import pytest
import torch

from pan_ros.training import loop
from pan_ros.training.loop import Job, run_optimization


def record_learning_rates(job):
    model, rates = torch.nn.Linear(1, 1), []
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    run_optimization(
        model, optimizer, lambda: rates.append(optimizer.param_groups[0]["lr"]) or model.bias.sum(), job
    )
    return rates


def test_the_learning_rate_warms_up_and_decays_to_zero(tmp_path):
    rates = record_learning_rates(Job("0", 100, tmp_path / "checkpoint"))
    assert (rates[0], rates[8], rates[54], rates[99]) == pytest.approx((1 / 8, 1, 0.5, 0), abs=1e-3)


def test_a_job_that_would_exceed_its_time_limit_runs_a_shorter_whole_schedule(tmp_path, monkeypatch):
    clock = count(step=10)  # It is read twice over the 10 timed steps, so a step takes 1 s.
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))}))
    rates = record_learning_rates(Job("0", 1000, tmp_path / "checkpoint", time_limit_seconds=50))
    assert len(rates) == 50 and rates[-1] < 0.01 < 0.8 < max(rates)


def test_a_fused_optimizer_of_channels_last_weights_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_PERIOD_SECONDS", 0)

    def train_model(name, max_call_count):
        torch.manual_seed(0)
        model, calls = (
            torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last),
            iter(range(max_call_count)),
        )

        def compute_loss():
            next(calls)
            return model(torch.randn(1, 3, 5, 5)).square().mean()

        run_optimization(
            model,
            torch.optim.AdamW(model.parameters(), 0.1, fused=True),
            compute_loss,
            Job("0", 8, tmp_path / name),
        )
        return model.state_dict()

    with pytest.raises(StopIteration):
        train_model("resumed", 4)
    torch.testing.assert_close(train_model("resumed", 4), train_model("uninterrupted", 8))


def test_another_jobs_checkpoint_is_not_resumed(tmp_path, caplog):
    counts = [len(record_learning_rates(Job(job_id, 5, tmp_path / "checkpoint"))) for job_id in "001"]
    assert counts == [5, 0, 5] and "starting again" in caplog.text
