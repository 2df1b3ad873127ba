"Finds all the code that a chained image compiles, and scans exactly that for leaks."
module NewCode

using Core: MethodInstance
using ..Donors: Loan
using ..Roots: is_provided
using ..Scans: Scan, Tainted, follow!

"The writer finds the callees itself, so it is given the roots alone."
function infer_new_code!(
    scan::Scan,
    loan::Loan,
    roots::Vector{Any},
    ::Vector{MethodInstance},
)::Vector{Any}
    instances = MethodInstance[root for root in roots if root isa MethodInstance]
    follow!(scan, instances, instance -> is_provided(loan, instance))
    return roots
end

function clean_part(roots::Vector{Any}, ::Scan, tainted::Tainted)::Vector{Any}
    return filter(root -> !haskey(tainted, root), roots)
end

end
