"""
Addresses of this process in a kernel's code. Code that compares a `Symbol`, for one, holds its
address, which is another in the next process.
"""
module Addresses

using ..Cuda: GPUCompiler

const LLVM = GPUCompiler.LLVM
const GLOBAL_MEMORY = 1

"The ranges of addresses that this process has."
function mapped_addresses()::Vector{UnitRange{UInt64}}
    # Elsewhere, anything that may be an address counts as one.
    Sys.islinux() || return [UInt64(0):UInt64(2)^47]
    bounds = (
        parse.(UInt64, split(first(split(line)), '-'); base = 16)
        for line in eachline("/proc/self/maps")
    )
    return [start:stop for (start, stop) in bounds]
end

function holds_address(ptx::String)::Bool
    literals = eachmatch(r"\b(?:0x[0-9A-Fa-f]{9,}|[0-9]{10,})\b", ptx)
    numbers = UInt64[something(tryparse(UInt64, digits.match), 0) for digits in literals]
    filter!(>(typemax(UInt32)), numbers)
    isempty(numbers) && return false
    mapped = mapped_addresses()
    return any(number in range for number in numbers, range in mapped)
end

"The `Symbol` whose address Julia's compiler has put in `variable`, or `nothing`."
function symbol_in(variable::LLVM.GlobalVariable)::Union{Symbol, Nothing}
    startswith(LLVM.name(variable), "jl_sym") || return nothing
    value = LLVM.initializer(variable)
    value isa LLVM.ConstantExpr || return nothing
    address = first(LLVM.operands(value))
    address isa LLVM.ConstantInt || return nothing
    return unsafe_pointer_to_objref(Ptr{Cvoid}(convert(UInt, address)))::Symbol
end

"""
Have `code` read each symbol's address from a variable, which must be set when the kernel is loaded.
Returns the variables' names, each with its symbol.
"""
function move_symbols_to_variables!(code::LLVM.Module)::Vector{Pair{String, Symbol}}
    moved = Pair{String, Symbol}[]
    for constant in collect(LLVM.globals(code))
        symbol = symbol_in(constant)
        symbol === nothing && continue
        name = "jlkiln_symbol_" * bytes2hex(codeunits(String(symbol)))
        if !haskey(LLVM.globals(code), name)
            type = LLVM.global_value_type(constant)
            added = LLVM.GlobalVariable(code, type, name, GLOBAL_MEMORY)
            LLVM.initializer!(added, LLVM.null(type))
            LLVM.extinit!(added, true)
            push!(moved, name => symbol)
        end
        variable = LLVM.globals(code)[name]
        LLVM.replace_uses!(constant, LLVM.const_addrspacecast(variable, LLVM.value_type(constant)))
    end
    return sort!(moved; by = first)
end

end
