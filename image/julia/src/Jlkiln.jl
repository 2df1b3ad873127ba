"""
The programs that jlkiln runs inside Julia.

Each file under `src` is a module of the same name. A process loads only the modules that its
program imports: the image process pays for each line that it reads, and any library that it loaded
would end up in the user's image.
"""
module Jlkiln

include("series/folders.jl")

# A loop at the top level is interpreted. `vcat` and `filter` would be compiled in each process.
const FOLDERS = push!(SERIES_FOLDERS, ".")
for name in readdir(@__DIR__)
    endswith(name, ".jl") || push!(FOLDERS, name)
end

const LOADED = IdDict{Any, Any}(:Jlkiln => Jlkiln)

function file_of(name::Symbol)
    for folder in FOLDERS
        file = joinpath(@__DIR__, folder, string(name, ".jl"))
        isfile(file) && return file
    end
    error("jlkiln has no module $name for Julia $VERSION")
end

"The sibling modules that `file` names in a line such as `using ..Protocol: reply`."
function imports_of(file::String)
    names = Symbol[]
    for line in eachline(file)
        (startswith(line, "using ..") || startswith(line, "import ..")) || continue
        push!(names, Symbol(chopsuffix(split(line, ' ')[2][3:end], ":")))
    end
    return names
end

"Load the module `name`, after those that it imports, and return it."
function load(name::Symbol)::Module
    haskey(LOADED, name) && return LOADED[name]
    file = file_of(name)
    foreach(load, imports_of(file))
    # An app's launcher finds the runtime in `Main`.
    parent = name === :JlkilnRuntime ? Main : Jlkiln
    Base.include(parent, file)
    mod = invokelatest(getglobal, parent, name)
    parent === Jlkiln || Core.eval(Jlkiln, :(const $name = $mod))
    return LOADED[name] = mod
end

"Call the function `name` of `mod`, which may have been loaded after the caller began."
function call(mod::Module, name::Symbol, @nospecialize(arguments::Any...))
    return invokelatest(invokelatest(getglobal, mod, name), arguments...)
end

"Run the program whose request jlkiln has left. The file is named after the program's module."
function run()
    file = pop!(ENV, "JLKILN_REQUEST")
    program = load(Symbol(chopsuffix(basename(file), ".toml")))
    request = call(load(:Protocol), :read_request, invokelatest(getglobal, program, :Request), file)
    call(program, :main, request)
    return nothing
end

end
