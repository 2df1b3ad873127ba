"The steps of `WriteImage` for an image that borrows machine code."
module ChainedImage

using ..Chain: declare_chain
using ..Donors: describe_donors
using ..Hooks: install_hooks
using ..JlkilnRuntime: SETTINGS
using ..NewCode: clean_part, infer_new_code!
using ..PackageCode: keep_package_code
using ..Roots: choose_roots, instances_for
using ..Scans: Scan, tainted_callers
using ..WriterPlan: PLAN
using ..WriterRequests: Request, Scanned

declare_chain()

before_loading(request::Request) = keep_package_code(request.layout)

"Choose the new code, which is `signatures` and more, and scan it. The writer gets none that leaks."
function scan_image(request::Request, ::Vector{Method}, signatures::Vector{Type})
    loan = describe_donors(request.layout, request.chain.donor_folder, request.chain.copy_stock)
    SETTINGS.donors = String[donor.copy for donor in loan.copies]
    scan = Scan(request.root)
    traced = instances_for(signatures)
    roots = choose_roots(scan, loan, traced, request.layout)
    new_code = infer_new_code!(scan, loan, roots, traced)
    tainted = tainted_callers(scan)
    new_count = length(scan.bodies) - length(tainted)
    println(stderr, "Functions to compile: $new_count, borrowed: $(length(loan.borrowed)).")
    PLAN.new_code = clean_part(new_code, scan, tainted)
    PLAN.donors = loan.descriptions
    return Scanned(scan, tainted, loan.copies)
end

"`scan_image` has left the leaks out already."
repair(::Scanned) = nothing

hand_over(request::Request) = install_hooks(request.layout)

end
