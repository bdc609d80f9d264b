"""Networks as people write them, each with its sites in another shape, and some that count."""

import torch
from torch import nn
from torch.nn import functional

LENGTH = 12


def seeded(make, *args, seed=0, **options):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make(*args, **options)


class Around(nn.Module):
    """An embedding and a read-out, around `body(self, embedded)` and the modules that it uses."""

    def __init__(self, body, width=8, out=None, states=3, **modules):
        super().__init__()
        self.body = body
        self.embed = nn.Embedding(states, width)
        for name, module in modules.items():
            self.add_module(name, module)
        self.head = nn.Linear(out or width, states)

    def forward(self, tokens):
        return self.head(self.body(self, self.embed(tokens)))


def recurrent(kind=nn.GRU, width=8, states=3, **options):
    rnn = kind(width, width, **{"batch_first": True} | options)

    def body(self, x):
        if self.rnn.batch_first:
            return self.rnn(x)[0]
        return self.rnn(x.transpose(0, 1))[0].transpose(0, 1)

    return Around(body, width, options.get("proj_size"), states, rnn=rnn)


def slow_lstm(states=3):
    """Its forget gates start open, as is often advised, so even untrained it has a long memory."""
    model = recurrent(nn.LSTM, 48, states)
    model.rnn.bias_hh_l0.data[48:96] = 3
    return model


def by_cell(kind=nn.GRUCell, width=8):
    def body(self, x):
        state, outputs = None, []
        for step in x.unbind(1):
            state = self.cell(step, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs, 1)

    return Around(body, width, cell=kind(width, width))


def streaming():
    """An nn.LSTM that is given one position at a time, and its last state."""

    def body(self, x):
        state, outputs = None, []
        for step in x.split(1, 1):
            output, state = self.rnn(step, hx=state)
            outputs.append(output)
        return torch.cat(outputs, 1)

    return Around(body, rnn=nn.LSTM(8, 8, batch_first=True))


def convolutional(width=8):
    """Its convolutions pad both ends, and it cuts off the end afterwards."""

    def body(self, x):
        x = x.mT
        for conv in self.convs:
            x = conv(x)[..., :-2].relu_()
        return x.mT

    convs = nn.ModuleList(nn.Conv1d(width, width, 3, padding=2) for _ in range(2))
    return Around(body, width, convs=convs)


def flat_window():
    """An MLP over the last two tokens, with the sequences and the positions on one axis."""

    def body(self, x):
        pairs = torch.cat([x, functional.pad(x, (0, 0, 1, -1))], -1)
        return self.mlp(pairs.flatten(0, 1)).unflatten(0, x.shape[:2])

    return Around(body, mlp=nn.Sequential(nn.Linear(16, 8), nn.Tanh()))


class Mixing(nn.Module):
    """A block of an MLP-Mixer, which takes only one length."""

    def __init__(self, width):
        super().__init__()
        self.across = nn.Parameter(torch.randn(LENGTH, LENGTH) / 3)
        self.within = nn.Linear(width, width)

    def forward(self, x):
        return x + self.within(self.across.tril() @ x).tanh()


def mixer(width=8):
    blocks = nn.Sequential(Mixing(width), Mixing(width))
    return Around(lambda self, x: self.blocks(x), width, blocks=blocks)


class CountingCell(nn.Module):
    """Adds the latest transition to a table, which first fades by `keep`. It has no weights."""

    def __init__(self, keep):
        super().__init__()
        self.keep = keep

    def forward(self, context, token, table):
        return self.keep * table + context[:, :, None] * token[:, None]


class Counter(nn.Module):
    """The add-one counter of these lags, as a recurrent network."""

    def __init__(self, states=3, lags=(1,), keep=1.0):
        super().__init__()
        self.states, self.lags = states, lags
        self.cell = CountingCell(keep)

    def forward(self, tokens):
        return self.laws(tokens, self.cell).log()

    def laws(self, tokens, cell):
        one_hot = functional.one_hot(tokens, self.states).float()
        contexts = torch.ones(len(tokens), tokens.shape[1] + 1, 1)
        for lag in self.lags:
            lagged = functional.pad(one_hot, (0, 0, lag, 1 - lag))
            contexts = (contexts[..., None] * lagged[:, :, None]).flatten(2)
        table = torch.zeros(len(tokens), contexts.shape[-1], self.states)
        rows = []
        for n in range(tokens.shape[1]):
            table = cell(contexts[:, n], one_hot[:, n], table)
            rows.append((contexts[:, n + 1, :, None] * table).sum(1) + 1)
        return functional.normalize(torch.stack(rows, 1), p=1, dim=-1)


class Showing(nn.Module):
    """Its one site is `law(tokens)`, with random features of that law and `also(tokens)`."""

    def __init__(self, law, states=3, also=lambda tokens: tokens[..., None]):
        super().__init__()
        self.law, self.also, self.states = law, also, states
        self.site = nn.Identity()
        self.register_buffer("features", torch.randn(states, 24) * 3)

    def forward(self, tokens):
        law = self.law(tokens).float()
        shown = torch.cat([law.log(), (law @ self.features).tanh(), self.also(tokens)], -1)
        return self.site(shown)[..., : self.states]


def frequencies(tokens, states=3):
    seen = functional.one_hot(tokens, states).cumsum(1) + 1
    return seen / seen.sum(-1, keepdim=True)


def showing_its_prediction(states=3, **options):
    """It counts exactly, where no hook can see, and shows only the row that it predicts from."""
    counter = Counter(states)
    return Showing(lambda tokens: counter.laws(tokens, counter.cell.forward), states, **options)


def fixed_table(states=3, order=3):
    """It looks up the last few tokens, and its site says exactly which they are."""

    def body(self, tokens):
        lagged = [functional.pad(tokens, (lag, -lag)) * states**lag for lag in range(order)]
        return self.head(self.table(sum(lagged)))

    class Table(nn.Module):
        forward = body

    model = Table()
    model.table = nn.Embedding(states**order, states**order)
    model.head = nn.Linear(states**order, states)
    return model


class FilterCell(nn.Module):
    """One step of the forward algorithm. `as_logs` keeps the belief as its logarithm."""

    def __init__(self, matrices, as_logs=False):
        super().__init__()
        self.as_logs = as_logs
        self.register_buffer("matrices", torch.as_tensor(matrices).float())

    def forward(self, token, state):
        moved = torch.einsum("bi,bij->bj", self.belief(state), self.matrices[token]) + 1e-9
        belief = functional.normalize(moved, p=1)
        return belief.log() if self.as_logs else belief

    def belief(self, state):
        return state.softmax(-1) if self.as_logs else state

    def run(self, tokens, step):
        """The beliefs after each token, by `step`: the cell itself, or its unhooked `forward`."""
        hidden = self.matrices.shape[1]
        start = torch.linalg.matrix_power((self.matrices.sum(0) + torch.eye(hidden)) / 2, 256)[0]
        state = (start.log() if self.as_logs else start).expand(len(tokens), -1)
        beliefs = []
        for token in tokens.T:
            state = step(token, state)
            beliefs.append(self.belief(state))
        return torch.stack(beliefs, 1)

    def log_law(self, beliefs):
        return (beliefs @ self.matrices.sum(-1).T + 1e-9).log()


class Filter(nn.Module):
    """A hidden chain's exact filter. With several `copies`, it predicts from their median."""

    def __init__(self, source, copies=1, as_logs=False):
        super().__init__()
        cells = (FilterCell(source.symbol_matrices, as_logs) for _ in range(copies))
        self.cells = nn.ModuleList(cells)

    def forward(self, tokens):
        beliefs = torch.stack([cell.run(tokens, cell) for cell in self.cells])
        return self.cells[0].log_law(beliefs.quantile(0.5, 0))


class SideChannel(nn.Module):
    """It holds the exact belief in `side`, and predicts by a route of its own.

    Args:
        route: "bigram" is a poor one, and "hidden" the exact law, where no hook can see it. "site"
            shows that law in another site, and "same site" beside the belief.
    """

    def __init__(self, source, route):
        super().__init__()
        self.route = route
        self.cell = FilterCell(source.symbol_matrices)
        self.side = nn.Identity()
        self.main = nn.Identity()
        self.bigram = nn.Embedding(source.states, 8)

    def forward(self, tokens):
        beliefs = self.cell.run(tokens, self.cell.forward)
        logits = self.cell.log_law(beliefs)
        states = logits.shape[-1]
        if self.route == "same site":
            return self.side(torch.cat([logits.exp(), beliefs], -1))[..., :states].log()
        self.side(beliefs.clone())
        if self.route == "site":
            return self.main(logits.exp().repeat(1, 1, 2))[..., :states].log()
        if self.route == "bigram":
            return self.bigram(tokens)[..., :states]
        return logits


class WindowCell(FilterCell):
    """Its state is the belief, and then the last few tokens, each one-hot."""

    def forward(self, token, state):
        states, hidden, _ = self.matrices.shape
        belief = super().forward(token, state[:, :hidden])
        return torch.cat([belief, functional.one_hot(token, states), state[:, hidden:-states]], -1)


class BeliefBesideWindow(nn.Module):
    """One recurrent state has the belief and the last tokens. It predicts from the tokens alone."""

    def __init__(self, source, window=4):
        super().__init__()
        self.window = window
        self.cell = WindowCell(source.symbol_matrices)

    def forward(self, tokens):
        matrices = self.cell.matrices
        states, hidden, _ = matrices.shape
        state = torch.ones(len(tokens), hidden + self.window * states) / states
        laws = []
        for token in tokens.T:
            state = self.cell(token, state)
            guess = torch.ones(len(tokens), hidden)
            for slot in reversed(state[:, hidden:].split(states, -1)):
                guess = torch.einsum("bi,bs,sij->bj", guess, slot + 1e-6, matrices)
            laws.append(self.cell.log_law(functional.normalize(guess, p=1)))
        return torch.stack(laws, 1)
