# The functions that take arrays in traced code. `?array_functions` is generated from the names in this table.
#
# Each entry is an expression of `x`, a 4 by 4 matrix of different values between 0.1 and 0.9. It may also use `v`, the
# first column of `x`, the plain matrix `m`, which is like `x`, and the plain vector `g` of four groups. The tests hold
# its value and its attributes to those of base R, and its first and second derivatives to differences.

# nolint start: brace, semicolon, seq.
array_function_table <- list(
  "Densities" = alist(
    dnorm = dnorm(m, x, 2 * v), dnorm = dnorm(x, log = TRUE), dlnorm = dlnorm(x - 0.3, v, x[2]),
    dlogis = dlogis(3 * x, v, x[2], TRUE), dcauchy = dcauchy(x, v, x[3]), dt = dt(x, 5 * v),
    dt = dt(x, 500 * v, log = TRUE), dt = dt(x, Inf), dunif = dunif(m, -x, v), dexp = dexp(x - 0.3, v),
    dweibull = dweibull(x, 3 * v, x[5]), dgamma = dgamma(x, 3 * v, x[2]),
    dgamma = dgamma(300 * x, 300 * v, scale = x[2], log = TRUE), dchisq = dchisq(x, 4 * v),
    dbeta = dbeta(x, 3 * v, 2 * x[2]), dbeta = dbeta(x, 900 * v, 400, log = TRUE), df = df(x, 4 * v, 9 * x[2]),
    df = df(x, c(Inf, 3), c(4, Inf)), dpois = dpois(0:15, 9 * x), dpois = dpois(300, 600 * x, TRUE),
    dbinom = dbinom(0:3, 3, x), dbinom = dbinom(400, 1000, x, TRUE), dgeom = dgeom(0:3, x),
    dnbinom = dnbinom(0:7, 3 * v, x), dnbinom = dnbinom(0:7, size = 1e3 * v, mu = x, log = TRUE),
    dhyper = x * dhyper(round(4 * m) + 0 * x, 5, 6, 4), dmultinom = dmultinom(c(1, 0, 3, 2), prob = v),
    dsignrank = x * dsignrank(round(9 * x), 5), dwilcox = x * dwilcox(round(9 * x), 3, 4)
  ),
  "Distribution and quantile functions" = alist(
    pnorm = pnorm(x, v, x[2]), pnorm = pnorm(40 * x, lower.tail = FALSE, log.p = TRUE), qnorm = qnorm(x, v, x[2]),
    qnorm = qnorm(-90 * x, lower.tail = FALSE, log.p = TRUE), plnorm = plnorm(x, v, x[2]),
    qlnorm = qlnorm(x, v, x[2], FALSE), plogis = plogis(x, v, x[2], log.p = TRUE), qlogis = qlogis(x, v, x[2]),
    pcauchy = pcauchy(9 * x - 4, v, log.p = TRUE), qcauchy = qcauchy(x, v, x[2]), punif = punif(m, -x, v),
    qunif = qunif(x, -v, x[2], FALSE), pexp = pexp(x, v, log.p = TRUE), qexp = qexp(x, v),
    pweibull = pweibull(x, v, x[2], FALSE), qweibull = qweibull(x, 1 + v, x[2]), pgeom = pgeom(0:3, x),
    qgeom = x * qgeom(x, 0.2)
  ),
  "Special functions" = alist(
    beta = beta(x, v), lbeta = lbeta(300 * x, v), choose = choose(8 * x - 3, 0:3), lchoose = lchoose(5 + x, 2),
    factorial = factorial(x), lfactorial = lfactorial(x), atan2 = atan2(x - 0.5, v[c(2, 3, 4, 1)] - 0.5),
    log = log(m, 2 + x)
  ),
  "Computed by R on the host" = alist(
    pgamma = pgamma(x, 2 * v, x[2]), pgamma = pgamma(x, 2, scale = v, lower.tail = FALSE, log.p = TRUE),
    pchisq = pchisq(x, 3 * v), pchisq = pchisq(x, 3, ncp = v), pbeta = pbeta(x, 2 * v, 3),
    pt = pt(x, 5 * v, log.p = TRUE), pf = pf(x, 3, 9 * v), ptukey = ptukey(4 * v, 3, 10), ppois = ppois(0:3, x),
    pbinom = pbinom(0:3, 4, x, FALSE), pnbinom = pnbinom(2, 3 * v, mu = x), phyper = x * phyper(4 * x, 5, 6, 4),
    psignrank = x * psignrank(round(9 * x), 5), pwilcox = x * pwilcox(round(9 * x), 3, 4), qgamma = qgamma(x, 3 * v),
    qchisq = qchisq(x, 3), qbeta = qbeta(x, 2, 3), qt = qt(x, 5, lower.tail = FALSE), qf = qf(x, 3, 9),
    qpois = x * qpois(x, 3), qbinom = x * qbinom(x, 5, 0.3), qnbinom = x * qnbinom(x, 5, 0.3),
    qhyper = x * qhyper(x, 5, 6, 4), qsignrank = x * qsignrank(round(x, 1), 4), qwilcox = x * qwilcox(x, 3, 4),
    psigamma = psigamma(x, 2), besselI = besselI(x, v, TRUE), besselK = besselK(x, 1 + v), besselJ = besselJ(5 * x, 0),
    besselY = besselY(1 + x, 1.5)
  ),
  "Operators and recycling" = alist(
    Ops = as.matrix(cars[1:4, ] - v)[, 2], sum = sum(data.frame(v, 1)), colMeans = colMeans(data.frame(v, a = 1)),
    sweep = sweep(cars, 2, v[1:2])$dist,
    Ops = x * 1:2 - c(x, x)[1:8], Ops = c(x, 1) + numeric(), Ops = ts(1:16, start = 3) / x[1:16],
    Ops = table(g) * v[1:2], Ops = { e <- ts(1:4) - v; e * stats::lag(e, -1) }, Math = cumsum(exp(x)), sum = sum(1, x),
    prod = prod(2, v), max = max(0.5, x[1]), min = min(m, x), range = range(0.5, x), all = v * all(TRUE, x > 0),
    any = v * any(FALSE, x > 1), pmin = pmin(x, c(0.3, 0.6)), pmax = base::pmax(0.5, x),
    ifelse = ifelse(m > 0.5, log(x), v), ifelse = ifelse(x > 0.5, (x - 0.5)^0.5, 0),
    ifelse = ifelse(TRUE, x, stop("not taken")), is.nan = x * is.nan(x), xor = x * xor(x > 0.3, x > 0.6),
    rowSums = base::rowSums(x), colSums = base::colSums(x), rowMeans = base::rowMeans(x), colMeans = base::colMeans(x),
    `%*%` = base::`%*%`(m, x), crossprod = base::crossprod(x, m), tcrossprod = base::tcrossprod(v),
    sweep = base::sweep(m, 2, v, "/"), sweep = sweep(x, 1, v, function(a, b) dnorm(a, b)), scale = scale(x)[, 1:4]
  ),
  "Building and reshaping" = alist(
    cbind = { z <- cbind(ts(v), stats::lag(ts(v), -1)); sum(z[, 1] * stats::lag(z[, 2]), na.rm = TRUE) },
    deparse = data.frame(stats::dnorm(v))$stats..dnorm.v.,
    c = c(a = 1, b = v), c = c(list(a = 1), b = x[1])$b, unlist = unlist(list(a = 1, b = list(c = v, d = NULL))),
    relist = with(relist(x[1:6], list(a = c(p = 0, q = 0), b = diag(2))), b %*% a), matrix = matrix(x, 2),
    matrix = matrix(v, 3, 4, byrow = TRUE, dimnames = list(NULL, letters[1:4])), array = array(v, c(2, 3, 2)),
    diag = diag(v), diag = diag(x), diag = diag(x[1], 2, 3), cbind = cbind(1:2, a = v, m), rbind = rbind(m, v),
    rep = rep(v, each = 2), rep_len = rep_len(v, 7), rep.int = rep.int(v, 1:4), seq = seq(x[1], 2, length.out = 5),
    seq = seq(0, by = x[1], length.out = 3), seq.int = seq.int(to = x[1], by = x[2], along.with = g), rev = rev(x),
    append = append(1:3, v, 1), replace = replace(m, 2:5, v), head = head(x, 2), tail = tail(v, 2),
    outer = outer(v, x[, 2]), outer = outer(1:3, v, "-"), `%o%` = v %o% 1:2, kronecker = kronecker(diag(2), x),
    toeplitz = toeplitz(v), embed = embed(v, 2), split = split(v, g)[[2]],
    unsplit = unsplit(lapply(split(v, g), cumsum), g), setNames = setNames(v, letters[1:4])["c"],
    `length<-` = `length<-`(v, 2), data.frame = with(data.frame(a = v, b = 1:4)[-1, ], a * b),
    ts = window(ts(v, start = 2000), 2001) * 1:3
  ),
  "Converting" = alist(
    as.numeric = as.numeric(as.difftime(v, units = "hours"), units = "mins"),
    as.numeric = as.numeric(x), as.numeric = as.numeric(list(x[1], 2)), as.double = as.double(v),
    as.vector = as.vector(x), as.matrix = as.matrix(v), as.matrix = as.matrix(data.frame(a = v, b = 1:4)),
    as.array = as.array(v), as.list = as.list(v)[[2]], as.data.frame = as.data.frame(x)$V2,
    as.integer = v * as.integer(4 * v), as.logical = v * as.logical(floor(2 * v)),
    `storage.mode<-` = { storage.mode(x) <- "double"; x }, unclass = unclass(x),
    structure = unclass(structure(v, class = "mine") * 2), `class<-` = { class(v) <- "mine"; class(v) <- NULL; v },
    `oldClass<-` = { oldClass(v) <- NULL; v }, `attr<-` = { attr(v, "class") <- NULL; v },
    `attributes<-` = { attributes(x) <- NULL; x }
  ),
  "Predicates" = alist(
    is = v * is(x, "matrix") * is(v, "numeric"), attr = v * is.null(attr(x, "class")),
    is.numeric = v * is.numeric(x), is.vector = v * c(is.vector(x), is.vector(v)), is.matrix = v * is.matrix(x),
    is.object = v * is.object(x), isS4 = v * isS4(x), mode = v * (mode(x) == "numeric"), class = v * nchar(class(x)[1]),
    oldClass = v * length(oldClass(x)), data.class = v * nchar(data.class(v)), inherits = v * inherits(x, "matrix"),
    attributes = v * length(attributes(x)), identical = v * identical(x, "x")
  ),
  "Indexing and assigning" = alist(
    `[[` = m[[which.min(x)]] * v,
    `[` = m[which.max(x)] * x, `[<-` = { o <- numeric(4); for (i in 1:4) o[i] <- sum(x[i, ]); o },
    `[<-` = { o <- NULL; o[c("a", "b")] <- v[1:2]; o }, `[<-` = { o <- list(a = m); o$a[2, ] <- v; o$a },
    `[<-` = { o <- list(); o[1:4] <- v; o[[3]] }, `[<-` = { o <- data.frame(a = 1:4); o[, "a"] <- v; o$a },
    `[[<-` = { o <- list(1:3); o[[1]][[2]] <- x[1]; o[[1]] }, `diag<-` = { diag(m) <- v; m },
    lower.tri = { m[lower.tri(m)] <- x[1:6]; m }, `split<-` = { o <- numeric(4); split(o, g) <- list(x[1], x[2]); o }
  ),
  "Loops and calls" = alist(
    rapply = rapply(list(v, "a"), exp, "numeric", 0), try = try(c(0, v)),
    tryCatch = tryCatch(stop("no"), error = \(e) v),
    parent.env = { k <- 2; (\() v * parent.env(environment())$k)() }, parse = eval(parse(text = "c(0, v)")),
    str2lang = eval(str2lang("c(0, v)")), asplit = Reduce(`*`, asplit(x, 1)), asplit = asplit(x, 2)[[1]],
    `for` = { s <- 0; for (each in x) s <- s + each^2; s }, apply = apply(x, 1, sum),
    apply = apply(x, 2, max, na.rm = TRUE), apply = apply(x, 2, cumsum),
    apply = apply(x, 1:2, function(each) c(1, each)), lapply = lapply(x, exp)[[5]],
    sapply = sapply(1:4, function(i) x[i, ]^i), sapply = sapply(v, dnorm, 1),
    vapply = vapply(1:4, function(i) prod(x[i, ]), 0),
    vapply = vapply(c(a = 1, b = 2), function(i) x[i, 1:2], c(p = 0, q = 0)), mapply = mapply(max, v, 0.5),
    Map = unlist(Map(`*`, v, 1:4)), tapply = tapply(v, g, sum),
    tapply = tapply(c(x), list(rep(g, 4), rep(g, each = 4)), mean), tapply = tapply(v, g, prod), ave = ave(v, g),
    Reduce = Reduce(`*`, v, accumulate = TRUE), replicate = replicate(2, c(1, v)),
    Vectorize = Vectorize(function(a, b) max(a, b))(v, 0.5), do.call = do.call("rbind", list(1:4, v)),
    do.call = do.call(dnorm, list(1, sd = v)), match.fun = match.fun("c")(1, v),
    eval = eval(quote(c(0, a)), list(a = v)), with = with(as.list(setNames(x[1:2], c("a", "b"))), c(1, a * b)),
    local = local({ y <- c(0, v); y })
  ),
  "Families and links" = alist(
    binomial = with(binomial(), dev.resids(m, linkinv(linkfun(x) * 2), 1) + mu.eta(x)),
    binomial = binomial("probit")$linkinv(x), poisson = poisson()$dev.resids(0:15, x, 1),
    Gamma = Gamma()$dev.resids(m, x, 1), gaussian = gaussian("log")$linkinv(x),
    inverse.gaussian = inverse.gaussian()$variance(x), make.link = make.link("cloglog")$linkinv(x),
    power = power(0.5)$linkfun(x)
  ),
  "Statistics" = alist(
    order = x[order(rep(letters[g], 4), x, decreasing = TRUE)],
    var = var(v), var = var(x, m), sd = sd(x), cov = cov(x), cov = cov(v, m[, 1], method = "kendall") * v, cor = cor(x),
    cor = cor(m, v), cor = cor(x, method = "spearman") * x, cov2cor = cov2cor(crossprod(x)), mean = mean(x, trim = 0.2),
    weighted.mean = weighted.mean(1:4, v), median = median(x), mad = mad(x), IQR = IQR(x),
    quantile = quantile(x, c(0.3, 0.9)), quantile = quantile(x, 0.4, type = 6, names = FALSE), sort = sort(x),
    sort.int = sort.int(v, decreasing = TRUE), order = x[order(x)], rank = rank(round(4 * x)) * c(x),
    which.max = x[which.max(x)], which.min = x[which.min(x)], diff = diff(v), diff = diff(x, lag = 2),
    diff = diff(c(x), differences = 2), rowsum = rowsum(x, g), prop.table = prop.table(x, 1),
    marginSums = marginSums(x, 2), mahalanobis = mahalanobis(x, v, m), dist = c(dist(x)),
    dist = as.matrix(exp(-dist(x, "manhattan"))), dist = as.matrix(dist(m) / x[1]), norm = norm(x, "F") + norm(x),
    dist = c(dist(x, "maximum"), dist(x, "minkowski", p = 3), dist(x, "canberra")),
    filter = c(filter(c(x), v[1:2], "recursive", init = 1:2)), filter = filter(x, v[1:3], circular = TRUE)[1:4, 2],
    filter = filter(c(m), v, sides = 1)[-(1:3)]
  ),
  "Decompositions" = alist(
    chol = chol(crossprod(x) + diag(4)), chol2inv = chol2inv(x + diag(4)), chol2inv = chol2inv(x, 2),
    solve = solve(x + diag(4)), solve = solve(m, v), backsolve = backsolve(x + 1, v),
    backsolve = backsolve(m + 1, x, 3, transpose = TRUE), forwardsolve = forwardsolve(x + 1, m), det = det(x),
    determinant = determinant(x + diag(4))$modulus, qr = qr(x + diag(4))$qr, qr = qr(x[1:2, ])$qraux,
    qr.Q = qr.Q(qr(x[, 1:2]), complete = TRUE), qr.R = qr.R(qr(x[1:3, ])), qr.X = qr.X(qr(x[, 1:3])),
    qr.qy = qr.qy(qr(m), x), qr.qty = qr.qty(qr(x[, 2:3]), v), qr.qty = qr.qty(qr(m, LAPACK = TRUE), v),
    qr.coef = qr.coef(qr(x[, 2:3]), m), qr.fitted = qr.fitted(qr(x[, 2:3]), v), qr.resid = qr.resid(qr(m[, 1:2]), x),
    qr.solve = qr.solve(x[, 2:3], v), eigen = eigen(x + t(x))$values, eigen = eigen(x, symmetric = TRUE)$vectors^2,
    svd = svd(x[1:3, ])$d, svd = with(svd(x[, 1:3]), tcrossprod(u, v)), svd = tcrossprod(svd(x[, 1:2], 4, 0)$u[, 3:4]),
    norm = norm(x, "2")
  ),
  "Fourier transforms and complex numbers" = alist(
    fft = Mod(fft(x)), fft = Im(fft(fft(v) * 1i^(1:4) / (2 + v), inverse = TRUE)), mvfft = Re(mvfft(x[1:3, ])^2),
    convolve = convolve(v, m[1:3], type = "open"), complex = Arg(sqrt(complex(real = v, imaginary = x[, 2]))),
    complex = Re(1 / Conj(complex(modulus = v, argument = 1:2))), as.complex = Im(exp(as.complex(x) * 2i)[2:5]),
    is.complex = v * is.complex(fft(v)), Mod = Mod(x - 0.5) + Im(x) + Re(Conj(x))
  ),
  "Those that read values, so that compiled code is traced again if they change" = alist(
    `if` = if (x[1] < 0.3) x^2 else x^3, `while` = { while (sum(x) > 1) x <- x / 2; x }, which = x[which(x > 0.5)],
    `[` = x[x > 0.5], Filter = Filter(function(each) each > 0.5, c(x)), order = x[order(x > 0.5, 16:1)],
    sort = sort(setNames(v, letters[1:4])), seq = seq(x[1], 3, by = 0.5), var = var(c(v, NA), na.rm = TRUE),
    cor = cor(replace(x, 2, NA), use = "pairwise"), median = median(c(NA, x), na.rm = TRUE),
    cov.wt = cov.wt(x, 1:4)$cov, fivenum = fivenum(x)
  ),
  "Those that read reals, which compiled code has only for plain arguments" = alist(
    complete.cases = v * complete.cases(x), zapsmall = v * zapsmall(v * 0 + 1),
    all.equal = v * isTRUE(all.equal(m, x)), identical = v * identical(x, x + 0), unique = unique(c(v, v)),
    duplicated = v * duplicated(v), match = v * match(v, x), `%in%` = v * (v %in% 1), factor = v * nlevels(factor(v)),
    cut = v * as.integer(cut(v, 0:4 / 4)), .bincode = v * .bincode(v, 0:4 / 4),
    findInterval = v * findInterval(v, 0:4 / 4), is.unsorted = v * is.unsorted(v), max.col = v * max.col(x, "first"),
    sprintf = v * nchar(sprintf("%.2f", v)), paste = v * nchar(paste(round(v))),
    formatC = v * nchar(formatC(v, 2, format = "f")), cat = { cat(v, file = nullfile()); v }
  )
)
# nolint end

array_functions_section <- function() {
  item <- function(title, entries) sprintf("- **%s:** %s.", title, toString(sprintf("`%s`", unique(names(entries)))))
  c("@section Functions:", unlist(Map(item, names(array_function_table), array_function_table)))
}
