"""The two papers: primal-dual training, and hinge losses with slack rescaling."""
