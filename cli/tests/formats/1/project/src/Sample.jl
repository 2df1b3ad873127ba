module Sample
end
