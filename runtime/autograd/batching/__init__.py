"""Many calls as one: a tensor that stands for a batch of members, and acts as one of them.

| Module | Job |
|---|---|
| `plans` | How one call of an operator serves a whole batch, derived from its entry's `axes` |
| `written` | The few rules that `axes` cannot imply |
| `members` | The box of a batched tensor |
| `terms` | A Jacobian's rows or columns, as a short sum that costs the size of one member |
| `stacking` | The interpreter that follows a rule or else loops |
| `batches` | One batch from start to end, with its draws and its writes |
| `draws` | The generators that a function under `vmap` may draw from |
| `memberwise` | A user's own code, run on one member at a time |
| `columns` | Forward mode for a batch of tangents that share their values |
| `jacobians` | Rows or columns of a Jacobian, in batches that bound the memory |
"""
