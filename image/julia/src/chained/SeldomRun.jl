"""
Julia's own modules whose invalidated code is huge, and seldom runs. The compiler itself runs in an
older world. Unless the workload needs such code, it is compiled when it is called, as it would be
on stock Julia.
"""
module SeldomRun

"`Precompile` and `__precompile_script` hold the scripts that precompiled REPL and Base."
const NAMES = (:Compiler, :IRShow, :Pkg, :Precompilation, :Precompile, :__precompile_script)

is_seldom_run_module(mod::Module)::Bool = nameof(mod) in NAMES ||
    nameof(Base.moduleroot(mod)) in NAMES

end
