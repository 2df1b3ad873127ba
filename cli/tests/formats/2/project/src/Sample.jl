module Sample
(@main)(::Vector{String})::Cint = (println(Core.stdout, "sample 1.2.0"); 0)
end
