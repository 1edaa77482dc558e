"""Small training loops in the styles of popular code. Each must resume with the same bits."""

import collections
import copy
import dataclasses
import enum
import heapq
import math
import random
import types

import numpy as np
import torch
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune
from torchdata.stateful_dataloader import StatefulDataLoader

from support.exact_resume import STEPS, loop, steps, track
from waypost import tune

LOOPS = {}


def mlp(inputs=4, outputs=2):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, outputs))


def batch(size=8):
    x = torch.randn(size, 4)
    return x, (x[:, 0] > 0).long()


def fit_batch(model, optimizer):
    x, y = batch()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()


@loop(LOOPS)
def gpt(config):
    model = nn.ModuleDict(
        {
            "wte": nn.Embedding(11, 8),
            "block": nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            "head": nn.Linear(8, 11, bias=False),
        }
    )
    model.head.weight = model.wte.weight
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    tokens = torch.randint(11, (200,))
    track(model=model, optimizer=optimizer, scaler=scaler)
    for it in steps():
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * (1 + math.cos(math.pi * it / STEPS))
        for _ in range(2):
            rows = torch.stack([tokens[i : i + 6] for i in torch.randint(190, (4,))])
            logits = model.head(model.block(model.wte(rows[:, :-1])))
            loss = F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()) / 2
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=True)
        tune.report({"loss": loss.item(), "scale": scaler.get_scale()})


class ModelEma(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.module = copy.deepcopy(model).eval()

    @torch.no_grad()
    def update(self, model):
        for ours, theirs in zip(self.module.parameters(), model.parameters(), strict=True):
            ours.lerp_(theirs, 0.1)


@loop(LOOPS)
def ema_and_mixup(config):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    ema, optimizer = ModelEma(model), torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    track(model=model, ema=ema, optimizer=optimizer, schedule=schedule)
    for _ in steps():
        model.train()
        (x, y), share = batch(), np.random.beta(0.8, 0.8)
        out = model(share * x + (1 - share) * x.flip(0))
        loss = share * F.cross_entropy(out, y) + (1 - share) * F.cross_entropy(out, y.flip(0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ema.update(model)
        model.eval()
        tune.report({"loss": loss.item(), "ema": ema.module(x).sum().item()})
        schedule.step()


@loop(LOOPS)
def gan(config):
    net_g, net_d = mlp(3, 4), nn.utils.spectral_norm(nn.Linear(4, 1))
    opt_g, opt_d = (torch.optim.Adam(net.parameters(), 0.01) for net in (net_g, net_d))
    fixed_noise = torch.randn(4, 3)
    track(net_g=net_g, net_d=net_d, opt_g=opt_g, opt_d=opt_d)
    for _ in steps():
        fake = net_g(torch.randn(8, 3))
        net_d.zero_grad()
        (F.softplus(-net_d(batch()[0])) + F.softplus(net_d(fake.detach()))).mean().backward()
        opt_d.step()
        net_g.zero_grad()
        F.softplus(-net_d(fake)).mean().backward()
        opt_g.step()
        tune.report({"sample": net_g(fixed_noise).sum().item()})


Transition = collections.namedtuple("Transition", "state action reward")


class Walk:
    def __init__(self):
        self.position, self.rng = np.zeros(4, "float32"), np.random.default_rng(1)

    def step(self, action):
        self.position = self.position + (action - 0.5) * self.rng.random(4, "float32")
        return -float(abs(self.position).sum())


@loop(LOOPS)
def dqn(config):
    q, env, replay = mlp(), Walk(), collections.deque(maxlen=10)
    target, optimizer = copy.deepcopy(q), torch.optim.RMSprop(q.parameters())
    explore = {"epsilon": 1.0}
    track(q=q, target=target, env=env, replay=replay, optimizer=optimizer, explore=explore)
    for episode in steps():
        for _ in range(4):
            state = torch.tensor(env.position)
            greedy = int(q(state).argmax())
            action = random.randrange(2) if random.random() < explore["epsilon"] else greedy
            replay.append(Transition(state, action, env.step(action)))
        explore["epsilon"] *= 0.5
        sample = random.sample(replay, 3)
        loss = sum((q(t.state)[t.action] - t.reward - target(t.state).max()) ** 2 for t in sample)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if episode % 2:
            target.load_state_dict(q.state_dict())
        tune.report({"loss": loss.item()})


class RunningMean:
    __slots__ = ("count", "mean")

    def __init__(self):
        self.count, self.mean = 0, np.zeros(4)

    def update(self, x):
        self.count += 1
        self.mean += (x.mean(0) - self.mean) / self.count


@loop(LOOPS)
def policy_gradient(config):
    actor, normalizer = nn.Linear(4, 1), RunningMean()
    log_std = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adam([*actor.parameters(), log_std], 0.05)
    track(actor=actor, log_std=log_std, optimizer=optimizer, normalizer=normalizer)
    for _ in steps():
        seen = np.random.normal(1, 1, (8, 4))
        normalizer.update(seen)
        mean = actor(torch.tensor(seen - normalizer.mean).float())
        policy = torch.distributions.Normal(mean, log_std.exp())
        action = policy.sample()
        loss = (policy.log_prob(action) * action.square()).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        tune.report({"loss": loss.item()})


@loop(LOOPS)
def staged_fine_tuning(config):
    model = mlp()
    model[0].requires_grad_(False)
    model[2].eval()
    optimizer = torch.optim.Adam(model[3].parameters(), 0.01)
    track(optimizer=optimizer, model=model)
    for epoch in steps():
        if epoch == 1:
            model.requires_grad_(True).train()
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.001})
        tune.report({"loss": fit_batch(model, optimizer)})


@loop(LOOPS)
def optimizer_switch(config):
    model = mlp()
    stage = {"optimizer": torch.optim.Adam(model.parameters()), "schedule": None}
    track(model=model, stage=stage)
    for epoch in steps():
        if epoch == 1:
            stage["optimizer"] = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
            stage["schedule"] = torch.optim.lr_scheduler.ExponentialLR(stage["optimizer"], 0.5)
        tune.report({"loss": fit_batch(model, stage["optimizer"])})
        if stage["schedule"]:
            stage["schedule"].step()


class LoraLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(4, 2).requires_grad_(False)
        self.a, self.b = nn.Parameter(torch.randn(4, 1)), nn.Parameter(torch.zeros(1, 2))

    def forward(self, x):
        return self.base(x) + x @ self.a @ self.b


@loop(LOOPS)
def lora(config):
    model = LoraLinear()
    adapters = {name: each for name, each in model.named_parameters() if each.requires_grad}
    optimizer = torch.optim.AdamW(adapters.values(), 0.05)
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 5)
    track(adapters=adapters, optimizer=optimizer, warm_up=warm_up)
    for _ in steps():
        loss = fit_batch(model, optimizer)
        warm_up.step()
        tune.report({"loss": loss})


@loop(LOOPS)
def accumulation_across_steps(config):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    track(model=model, optimizer=optimizer)
    for step in steps():
        x, y = batch()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        tune.report({"loss": loss.item()})


@loop(LOOPS)
def weight_averaging(config):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    averaged = torch.optim.swa_utils.AveragedModel(model)
    schedule = torch.optim.swa_utils.SWALR(optimizer, 0.01, anneal_epochs=3)
    track(model=model, optimizer=optimizer, averaged=averaged, schedule=schedule)
    for _ in steps():
        fit_batch(model, optimizer)
        averaged.update_parameters(model)
        schedule.step()
        tune.report({"sum": sum(each.sum().item() for each in averaged.parameters())})


class Phase(enum.Enum):
    WARM_UP = 1
    MAIN = 2


@dataclasses.dataclass
class Progress:
    phase: Phase = Phase.WARM_UP
    best: float = math.inf
    losses: list = dataclasses.field(default_factory=list)


@loop(LOOPS)
def plateau_and_phases(config):
    model, progress = mlp(), Progress()
    optimizer = torch.optim.Adam(model.parameters(), 0.3)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
    track(model=model, optimizer=optimizer, plateau=plateau, progress=progress)
    for _ in steps():
        progress.losses.append(fit_batch(model, optimizer))
        progress.best = min(progress.best, progress.losses[-1])
        plateau.step(-len(progress.losses))
        is_main = progress.phase is Phase.MAIN
        if progress.phase is Phase.WARM_UP and len(progress.losses) == 2:
            progress.phase = Phase.MAIN
        tune.report({"best": progress.best, "main": is_main, "last": progress.losses[-1]})


class ShadowWeights:
    def __init__(self, model):
        self.model = model
        self.shadow = {name: each.detach().clone() for name, each in model.named_parameters()}

    def update(self):
        for name, each in self.model.named_parameters():
            self.shadow[name] = 0.9 * self.shadow[name] + 0.1 * each.detach()


@loop(LOOPS)
def diffusion(config):
    model = mlp(5, 4)
    optimizer, ema = torch.optim.Adam(model.parameters()), ShadowWeights(model)
    noise_source = torch.Generator().manual_seed(3)
    track(model=model, optimizer=optimizer, ema=ema, noise_source=noise_source)
    for _ in steps():
        t, noise = torch.rand(8, 1), torch.randn(8, 4, generator=noise_source)
        loss = F.mse_loss(model(torch.cat([batch()[0] * t + noise * (1 - t), t], 1)), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ema.update()
        tune.report({"loss": loss.item(), "ema": ema.shadow["0.bias"].sum().item()})


class Trainer:
    def __init__(self):
        self.model = mlp()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.1, total_steps=9)
        self.seen = 0

    def train_epoch(self):
        self.seen += 8
        loss = fit_batch(self.model, self.optimizer)
        self.scheduler.step()
        return {"loss": loss, "seen": self.seen}


@loop(LOOPS)
def trainer_object(config):
    trainer = Trainer()
    track(trainer=trainer)
    for _ in steps():
        tune.report(trainer.train_epoch())


@loop(LOOPS)
def truncated_backpropagation(config):
    lstm = nn.LSTM(4, 3)
    optimizer, carry = torch.optim.Adagrad(lstm.parameters()), types.SimpleNamespace(hidden=None)
    track(lstm=lstm, optimizer=optimizer, carry=carry)
    for _ in steps():
        out, hidden = lstm(torch.randn(5, 2, 4), carry.hidden)
        carry.hidden = tuple(each.detach() for each in hidden)
        optimizer.zero_grad()
        out.square().mean().backward()
        optimizer.step()
        tune.report({"out": out.sum().item()})


@loop(LOOPS)
def shuffled_loader(config):
    data, order = torch.utils.data.TensorDataset(*batch(16)), torch.Generator().manual_seed(0)
    fit, _ = torch.utils.data.random_split(data, [12, 4])
    loader = torch.utils.data.DataLoader(fit, 4, shuffle=True, generator=order)
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    track(model=model, optimizer=optimizer, order=order)
    tune.report({"loss": F.cross_entropy(model(data[:][0]), data[:][1]).item()})
    for _ in steps():
        for x, y in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
        tune.report({"loss": loss.item()})


@loop(LOOPS)
def momentum_contrast(config):
    encoder = nn.Linear(4, 3)
    key_encoder, optimizer = copy.deepcopy(encoder), torch.optim.SGD(encoder.parameters(), 0.1)
    queue = {"keys": torch.randn(16, 3), "pointer": 0}
    track(encoder=encoder, key_encoder=key_encoder, queue=queue)
    for _ in steps():
        x = batch(4)[0]
        with torch.no_grad():
            key_encoder.weight.lerp_(encoder.weight, 0.5)
            keys = key_encoder(x + 0.1 * torch.randn_like(x))
        logits = encoder(x) @ torch.cat([keys, queue["keys"]]).T
        loss = F.cross_entropy(logits, torch.arange(4))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        queue["keys"][queue["pointer"] : queue["pointer"] + 4] = keys
        queue["pointer"] = (queue["pointer"] + 4) % 16
        tune.report({"loss": loss.item()})


@loop(LOOPS)
def lbfgs_on_an_input(config):
    image, critic = torch.randn(2, 4).requires_grad_(), mlp().eval().requires_grad_(False)
    optimizer = torch.optim.LBFGS([image], lr=0.1, max_iter=2)

    def closure():
        optimizer.zero_grad()
        loss = critic(image).square().sum() + image.pow(4).sum()
        loss.backward()
        return loss

    track(image=image, optimizer=optimizer)
    for _ in steps():
        tune.report({"loss": optimizer.step(closure).item()})


@loop(LOOPS)
def sparse_embeddings(config):
    table = nn.Embedding(20, 3, sparse=True)
    optimizer, seen = torch.optim.SparseAdam(table.parameters(), 0.1), set()
    track(table=table, optimizer=optimizer, seen=seen)
    for _ in steps():
        ids = torch.randint(20, (6,))
        seen.update(ids.tolist())
        optimizer.zero_grad()
        loss = table(ids).square().sum()
        loss.backward()
        optimizer.step()
        tune.report({"loss": loss.item(), "coverage": len(seen)})


@loop(LOOPS)
def partial_fit(config):
    scaler, classifier, rng = StandardScaler(), SGDClassifier(), np.random.RandomState(0)
    track(scaler=scaler, classifier=classifier, rng=rng)
    for _ in steps():
        x = rng.normal(size=(16, 4))
        classifier.partial_fit(scaler.partial_fit(x).transform(x), x[:, 0] > 0, classes=[0, 1])
        tune.report({"weights": classifier.coef_.sum()})


@loop(LOOPS)
def evolution_strategy(config):
    mean, rng, elite = np.ones(4), np.random.default_rng(0), []
    track(mean=mean, rng=rng, elite=elite)
    for _ in steps():
        for candidate in mean + rng.normal(size=(5, 4)):
            heapq.heappush(elite, (float(np.square(candidate).sum()), candidate))
        mean[:] = np.mean([each for _, each in heapq.nsmallest(3, elite)], axis=0)
        tune.report({"loss": np.square(mean).sum()})


@loop(LOOPS)
def tabular_q_learning(config):
    values, chance = collections.defaultdict(lambda: np.zeros(2)), random.Random(2)
    visits = collections.Counter()
    track(values=values, visits=visits, chance=chance)
    for _ in steps():
        for _ in range(6):
            state, action = (chance.randrange(2), chance.randrange(2)), chance.randrange(2)
            visits[state] += 1
            values[state][action] += (chance.random() - values[state][action]) / visits[state]
        tune.report({"total": sum(each.sum() for each in values.values())})


class WarmUp(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer, then):
        self.then = then
        super().__init__(optimizer)

    def get_lr(self):
        return [rate * (self.last_epoch + 1) / 2 for rate in self.base_lrs]

    def step(self):
        return self.then.step() if self.last_epoch >= 1 else super().step()


@loop(LOOPS)
def scheduler_in_a_scheduler(config):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), config.get("lr", 0.1))
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    schedule = WarmUp(optimizer, cosine)
    track(model=model, optimizer=optimizer, schedule=schedule)
    for _ in steps():
        loss = fit_batch(model, optimizer)
        schedule.step()
        tune.report({"loss": loss, "lr": optimizer.param_groups[0]["lr"], "at": cosine.last_epoch})


class Annealed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.temperature, self.hidden = mlp(), 1.0, None
        self.register_buffer("center", torch.zeros(2), persistent=False)

    def forward(self, x):
        out = self.net(x) + (0 if self.hidden is None else self.hidden.detach())
        self.hidden = out.mean(0)
        self.center.lerp_(self.hidden.detach(), 0.5)
        return (out - self.center.clone()) / self.temperature


@loop(LOOPS)
def attributes_outside_the_state_dict(config):
    model = Annealed()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    track(model=model)
    for epoch in steps():
        if epoch == 1:
            model.net[2].p = 0.5
        tune.report({"loss": fit_batch(model, optimizer)})
        model.temperature *= 0.8


@loop(LOOPS)
def iterative_pruning(config):
    model = mlp()
    prune.identity(model[0], "weight")
    optimizer = torch.optim.SGD(model.parameters(), 2.0)
    track(model=model)
    for _ in steps():
        prune.l1_unstructured(model[0], "weight", 0.2)
        tune.report({"loss": fit_batch(model, optimizer)})


class MasterWeights(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for each in self.param_groups[0]["params"]:
            master = self.state[each].setdefault("master", each.float())
            each.copy_(master.sub_(each.grad, alpha=0.01))


@loop(LOOPS)
def half_precision(config):
    model = nn.Linear(4, 2).bfloat16()
    optimizers = [MasterWeights([model.weight]), torch.optim.NAdam([model.bias])]
    track(model=model, optimizers=optimizers)
    for _ in steps():
        model.zero_grad()
        model(batch()[0].bfloat16()).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
        tune.report({"sum": model.weight.sum().item()})


@loop(LOOPS)
def stateful_loaders(config):
    plain = StatefulDataLoader(range(8), 4, shuffle=True)
    seeded = StatefulDataLoader(range(8), 4, True, generator=torch.Generator().manual_seed(0))
    track(plain=plain, seeded=seeded)
    for _ in steps():
        order = torch.cat([*plain, *seeded]).tolist()
        tune.report({"order": str(order), "draw": torch.rand(()).item()})
