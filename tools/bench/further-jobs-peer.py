"""The jobs of further-jobs.R, in JAX."""
from jobs_harness import coins, jax, jnp, job, np, picks, random, size, uniform


def matrix(values, rows, dtype=np.float32):
    """As R fills one, by columns."""
    return jnp.asarray(np.ascontiguousarray(values.reshape((rows, -1), order="F"), dtype))


def item_response(p, person, item, correct):
    eta = jnp.exp(p["log_slope"])[item] * (p["ability"][person] - p["difficulty"][item])
    return jnp.sum(jnp.log1p(jnp.exp(eta)) - correct * eta) + jnp.sum(p["ability"] ** 2) / 2


def item_response_arguments():
    answers, people = size(3e7, 1e6), size(2e5, 2e4)
    p = {"ability": random(people), "difficulty": random(500), "log_slope": random(500, sd=0.2)}
    return p, picks(answers, people), picks(answers, 500), coins(answers)


def life(alive):
    for _ in range(8):
        columns = alive + jnp.roll(alive, 1, 0) + jnp.roll(alive, -1, 0)
        neighbours = columns + jnp.roll(columns, 1, 1) + jnp.roll(columns, -1, 1) - alive
        alive = jnp.where(neighbours == 3, 1, alive * (neighbours == 2))
    return alive


def ridge(x, y):
    residual = direction = y @ x
    beta = jnp.zeros_like(residual)
    for _ in range(15):
        image = (x @ direction) @ x + 10 * direction
        before = residual @ residual
        stride = before / (direction @ image)
        beta = beta + stride * direction
        residual = residual - stride * image
        direction = residual + residual @ residual / before * direction
    return beta


def sinkhorn(x, y):
    n = len(x)
    cost = ((x[:, None] - y[None]) ** 2).sum(2)
    g = jnp.zeros((1, n), x.dtype)
    for _ in range(10):
        f = -0.5 * (jax.nn.logsumexp((g - cost) / 0.5, 1, keepdims=True) - jnp.log(float(n)))
        g = -0.5 * (jax.nn.logsumexp((f - cost) / 0.5, 0, keepdims=True) - jnp.log(float(n)))
    return jnp.sum(jnp.exp((f + g - cost) / 0.5) * cost) / n**2, f, g


def density(z):
    return jnp.exp(-z**2 / 2) / jnp.sqrt(2 * jnp.pi)


def normal(z):
    k = 1 / (1 + 0.2316419 * jnp.abs(z))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    return jnp.where(z > 0, 1 - density(z) * series, density(z) * series)


def options(spot, strike, years, rate, volatility):
    spread = volatility * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    d2 = d1 - spread
    discounted = strike * jnp.exp(-rate * years)
    call = spot * normal(d1) - discounted * normal(d2)
    gamma = density(d1) / (spot * spread)
    vega = spot * density(d1) * jnp.sqrt(years)
    theta = -spot * density(d1) * volatility / (2 * jnp.sqrt(years)) - rate * discounted * normal(d2)
    return call, call - spot + discounted, normal(d1), gamma, vega, theta


def between(n, low, high, dtype=np.float32):
    return jnp.asarray(low + (high - low) * uniform(n), dtype)


def options_arguments():
    ranges = [(50, 150), (50, 150), (0.1, 3), (0, 0.05), (0.1, 0.6)]
    return [between(size(3e7, 5e5), low, high, np.float64) for low, high in ranges]


def predator_prey(log_rates, prey, predators, seen):
    rates = jnp.exp(log_rates)

    def slopes(x, y):
        return x * (rates[0] - rates[1] * y), y * (rates[2] * x - rates[3])

    def step(state, _):
        x, y = state
        dx, dy = slopes(x, y)
        dx, dy = slopes(x + 0.025 * dx, y + 0.025 * dy)
        return (x + 0.05 * dx, y + 0.05 * dy), None

    (prey, _), _ = jax.lax.scan(step, (prey, predators), length=30)
    return jnp.mean((jnp.log(prey) - seen) ** 2)


def cox(beta, x, died):
    eta = x @ beta
    return -jnp.mean(died * (eta - jnp.log(jnp.cumsum(jnp.exp(eta)))))


def gene_counts(p, design, counts):
    lgamma = jax.scipy.special.gammaln
    mu = jnp.exp(p["effects"] @ design.T + p["log_depth"])
    shape = jnp.exp(-p["log_dispersion"])[:, None]
    terms = shape * jnp.log(shape / (shape + mu)) + counts * jnp.log(mu / (shape + mu))
    return -jnp.mean(lgamma(counts + shape) - lgamma(shape) + terms)


def gene_counts_arguments():
    genes, samples = size(30000, 2000), size(3000, 200)
    p = {"effects": random(genes, 6, sd=0.3), "log_depth": random(samples), "log_dispersion": random(genes, sd=0.5)}
    return p, random(samples, 6), matrix(np.floor(20 * uniform(genes * samples) ** 3), genes)


def hidden_markov(transition_scores, emission_scores, symbols):
    transition = jax.nn.softmax(transition_scores, 1)
    emission = jax.nn.softmax(emission_scores, 0)

    def step(state, seen):
        belief, log_likelihood = state
        total = belief.sum(1)
        return ((belief / total[:, None]) @ transition * emission[seen], log_likelihood + jnp.log(total)), None

    start = emission[symbols[:, 0]] / 12, jnp.zeros(len(symbols), np.float32)
    (belief, log_likelihood), _ = jax.lax.scan(step, start, symbols.T[1:])
    return log_likelihood + jnp.log(belief.sum(1))


def shortfall(shocks, loadings, holdings):
    losses = -jnp.expm1(shocks @ loadings) @ holdings
    return jax.lax.top_k(losses.T, len(shocks) // 100)[0].mean(1)


job("item_response", jax.value_and_grad(item_response), item_response_arguments)
n = size(6144, 1024)
job("life", life, lambda: (matrix(uniform(n * n) < 0.3, n),))
n = size(1e5, 1e4)
job("ridge", ridge, lambda: (random(n, size(500, 200), dtype=np.float64), random(n, dtype=np.float64)))
n = size(8192, 1000)
job("sinkhorn", sinkhorn, lambda: (random(n, 3), random(n, 3)))
job("options", options, options_arguments)
n = size(2e6, 5e4)
job("predator_prey", jax.value_and_grad(predator_prey),
    lambda: (random(4, sd=0.2), between(n, 0.5, 1.5), between(n, 0.5, 1.5), random(n, sd=0.3)))
n = size(2e7, 5e5)
job("cox", jax.value_and_grad(cox), lambda: (random(20, sd=0.1), random(n, 20), coins(n)))
job("gene_counts", jax.value_and_grad(gene_counts), gene_counts_arguments)
n = size(1e6, 2e4)
job("hidden_markov", hidden_markov, lambda: (random(12, 12), random(30, 12), matrix(uniform(n * 40) * 30, n, np.int32)))
n = size(500, 200)
job("shortfall", shortfall, lambda: (random(size(5e5, 2e4), 10), random(10, n, sd=0.02), abs(random(n, 16))))
