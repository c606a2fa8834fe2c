"""Are two rates equal, given 2 successes in 4 trials and 2 in 5? The exact RB is 10/7."""

import pymc as pm

import pymc_relbelief as rb

if __name__ == "__main__":
    with pm.Model():
        rate = pm.Uniform("rate", 0, 1, shape=2)
        pm.Deterministic("diff", rate[0] - rate[1])
        pm.Binomial("y", [4, 5], rate, observed=[2, 2])
        idata = pm.sample(chains=4, random_seed=1)
        rb.relative_belief(idata, "diff", ref_vals=0, random_seed=1)

    print(rb.summary(idata))
    rb.plot_rb(idata).savefig("relative_belief.png")
    print("Saved relative_belief.png")
