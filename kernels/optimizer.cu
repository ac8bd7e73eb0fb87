// The updates of optimizers. Settings that are arrays are read here, so that no update waits for the device.
#include "lists.cuh"

constexpr int MAX_STATES = 3;

// `Job` in src/ops/optimizer/gpu.rs describes the fields. An array that is not needed does not exist.
struct Job {
    Elements weight, gradient, states[MAX_STATES], result, rounded;
    Elements lr_array, wd_array, rescale_array, norms[2];
    int64 size;
    double corrections[2], epsilon;
    float lr, wd, rescale, clip, own[3], bounds[2];
    uint32 rule;
    int64 is_trial;
};

// A negative bound is none.
template <typename T>
INLINE T limit(T x, float bound) { return !(bound >= 0) ? x : x > bound ? T(bound) : x < -bound ? T(-bound) : x; }

template <typename T>
INLINE T blend(T kept, T old, T fresh) { return kept * old + (1 - kept) * fresh; }

// LAMB's factor for the learning rate.
INLINE float trust(const Job& job) {
    double weight = job.norms[0].get<double>(0);
    const double direction = job.norms[1].get<double>(0);
    if (job.bounds[0] >= 0) weight = fmax(weight, double(job.bounds[0]));
    if (job.bounds[1] >= 0) weight = fmin(weight, double(job.bounds[1]));
    return weight == 0 || direction == 0 ? 1 : float(weight / direction);
}

// A case for each rule of src/ops/optimizer/rules.rs. It returns the new weight, and updates the states.
template <typename T>
INLINE T step(const Job& job, T lr, T wd, T rescale, T w, T raw, T& first, T& second, T& third) {
    const T epsilon = job.epsilon, corrections[2] = {T(job.corrections[0]), T(job.corrections[1])};
    const T g = limit(rescale * raw, job.clip), decayed = limit(rescale * raw + wd * w, job.clip);
    const T momentum = job.own[0], beta1 = job.own[0], beta2 = job.own[1];
    const auto adaptive = [&](T gradient) {
        first = blend(beta1, first, gradient);
        second = blend(beta2, second, gradient * gradient);
        return first * corrections[0] / (sqrt(second * corrections[1]) + epsilon);
    };
    switch (job.rule) {
        case code("Momentum"):
            first = momentum * first - lr * wd * w - lr * g;
            return w + first;
        case code("Nesterov"): {
            const T kept = momentum * first, push = lr * (g + wd * w);
            w = w + momentum * (kept - push) - push;
            first = kept - lr * (g + wd * w);
            return w;
        }
        case code("SignSgd"): return (1 - lr * wd) * w - lr * sign(raw);
        case code("Signum"):
            first = blend(momentum, first, -(wd * w + g));
            return (1 - lr * job.own[1]) * w + lr * sign(first);
        case code("Adam"): return w - lr * adaptive(decayed);
        case code("AdamW"): return w - job.own[2] * (lr * adaptive(g) + wd * w);
        case code("LambDirection"): return adaptive(g) + wd * w;
        case code("Lamb"): return w - lr * (adaptive(g) + wd * w);
        case code("Ftml"): {
            second = blend(beta2, second, decayed * decayed);
            const T divisor = (sqrt(second * corrections[1]) + epsilon) / (corrections[0] * lr);
            third = blend(beta1, third, decayed) - (divisor - beta1 * first) * w;
            first = divisor;
            return -third / divisor;
        }
        case code("Ftrl"): {
            const T lambda1 = job.own[0], beta = job.own[1], root = sqrt(second + g * g);
            first = first + g - (root - sqrt(second)) * w / lr;
            second += g * g;
            return fabs(first) <= lambda1 ? T(0) : (sign(first) * lambda1 - first) / ((beta + root) / lr + wd);
        }
        case code("RmsProp"):
            first = blend(beta1, first, decayed * decayed);
            return limit(w - lr * decayed / sqrt(first + epsilon), job.own[2]);
        case code("CentredRmsProp"):
            first = blend(beta1, first, decayed * decayed);
            second = blend(beta1, second, decayed);
            third = beta2 * third - lr * decayed / sqrt(first - second * second + epsilon);
            return limit(w + third, job.own[2]);
        case code("Sgd"):
        default: return (1 - lr * wd) * w - lr * g;
    }
}

template <typename T>
INLINE void update(const Job& job) {
    const auto setting = [](Elements array, float fixed) { return array.exists() ? array.get<float>(0) : fixed; };
    const float lr = job.norms[0].exists() ? job.lr * trust(job) : setting(job.lr_array, job.lr);
    const float wd = setting(job.wd_array, job.wd), rescale = setting(job.rescale_array, job.rescale);
    if (job.rescale_array.exists() && (rescale == 0 || !isfinite(rescale))) return;

    FOR_EACH_QUAD(start, count, job.size) {
        Quad<T> weights = job.weight.load<T, true>(start, count), states[MAX_STATES] = {};
        const Quad<T> gradients = job.gradient.load<T, true>(start, count);
#pragma unroll
        for (int state = 0; state < MAX_STATES; ++state) {
            if (job.states[state].exists()) states[state] = job.states[state].load<T, true>(start, count);
        }
        FOR_QUAD(at) {
            weights[at] = step<T>(job, lr, wd, rescale, weights[at], gradients[at], states[0][at], states[1][at],
                                  states[2][at]);
        }
        job.result.store<true>(start, count, weights);
        if (job.is_trial) continue;
        if (job.rounded.exists()) job.rounded.store<true>(start, count, weights);
#pragma unroll
        for (int state = 0; state < MAX_STATES; ++state) {
            if (job.states[state].exists()) job.states[state].store<true>(start, count, states[state]);
        }
    }
}

#define DEFINE(T) KERNEL update_##T(const __grid_constant__ Job job) { update<T>(job); }
FOR_REALS(DEFINE)
LIST_KERNEL(update_all, Job, job.weight.dtype == FLOAT64 ? update<float64>(job) : update<float32>(job))

// A few jobs fit among the parameters, so that they need no memory. Each row of the grid takes one.
struct FewJobs {
    Job jobs[12];
};

KERNEL __launch_bounds__(BLOCK_THREADS) update_few(const __grid_constant__ FewJobs few) {
    const Job& job = few.jobs[blockIdx.y];
    job.weight.dtype == FLOAT64 ? update<float64>(job) : update<float32>(job);
}

KERNEL lars(float* rates, int64 size, const float* lrs, const float* weights, const float* gradients,
            const float* wds, float eta, float eps, float rescale) {
    FOR_EACH_ELEMENT(at, size) {
        const float weight = sqrtf(weights[at]), gradient = sqrtf(gradients[at]);
        const float ratio = eta * weight / (gradient * rescale + wds[at] * weight + eps);
        rates[at] = weight > 0 && gradient > 0 ? lrs[at] * ratio : lrs[at];
    }
}
