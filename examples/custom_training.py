"""Your own training function, with an Optuna sampler and pruner, and a callback for each trial."""

import optuna
import torch

from nas import api

# Stripes that run across or down, under noise. Your function may load its data in any way.
generator = torch.Generator().manual_seed(0)
labels = torch.arange(400) % 2
stripes = (torch.arange(16) // 2 % 2).float().expand(3, 16, 16)
images = 0.3 * torch.stack([stripes, stripes.mT])[labels] + 0.7 * torch.rand(400, 3, 16, 16, generator=generator)
train, validation = (images[:300], labels[:300]), (images[300:], labels[300:])


def evaluator(job: api.TrainingJob) -> float:
    """Train job.architecture for job.steps steps, and return its validation accuracy."""
    torch.manual_seed(job.seed)
    model = api.build_model(job.architecture, classes=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, job.steps + 1):
        batch = torch.randint(len(train[1]), (16,))
        loss = torch.nn.functional.cross_entropy(model.train()(train[0][batch]), train[1][batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in job.rungs or step == job.steps:
            with torch.no_grad():
                accuracy = (model.eval()(validation[0]).argmax(1) == validation[1]).float().mean().item()
            if job.report(step, accuracy, loss.item()):  # the pruner wants it stopped
                break
    return accuracy


def print_trial(result, trial):
    print(f"{trial.id} is {trial.state}, with a reward of {trial.reward}. So far: {result}")


if __name__ == "__main__":
    api.search(
        {"train": train, "validation": validation},
        evaluator=evaluator,
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
        callbacks=[print_trial],
        out="custom-training-run",
        # The budgets are tiny, so that this ends in seconds.
        trials=3,
        proxy_steps=20,
        finalists=1,
        finalist_seeds=1,
        finalist_steps=20,
        batch_size=8,
    )
