# Gets jlkiln for action.yml, and names it in the output `program`. install.sh is the same for Linux.
$ErrorActionPreference = 'Stop'

function Fail([string] $Message) {
    [Console]::Error.WriteLine("error: $Message")
    exit 1
}

# PowerShell 5.1 would write UTF-16, or a byte order mark.
function Add-Line([string] $File, [string] $Line) {
    [IO.File]::AppendAllText($File, "$Line`n", (New-Object Text.UTF8Encoding $false))
}

$sourceFolder = Split-Path -Parent $PSScriptRoot
$version = $env:JLKILN_ACTION_VERSION
if (-not $version) {
    $version = (Select-String -LiteralPath (Join-Path $sourceFolder 'Cargo.toml') -Pattern '^version = "(.*)"').Matches[0].Groups[1].Value
}
$version = $version -replace '^v', ''
$releases = $env:JLKILN_RELEASES
if (-not $releases -and $env:JLKILN_ACTION_REPOSITORY) {
    $releases = "https://github.com/$env:JLKILN_ACTION_REPOSITORY/releases/download"
}
$folder = (New-Item -ItemType Directory -Path (Join-Path $env:RUNNER_TEMP "jlkiln-$([IO.Path]::GetRandomFileName())")).FullName

if ($env:JLKILN_ACTION_BINARY) {
    $found = Get-Command -CommandType Application -ErrorAction SilentlyContinue $env:JLKILN_ACTION_BINARY
    if (-not $found) { Fail 'the input `binary` names no program.' }
    $program = @($found)[0].Path
} elseif ($version -eq 'source' -or -not $releases) {
    if (-not (Get-Command -ErrorAction SilentlyContinue cargo)) {
        Fail 'building jlkiln needs Rust. Install it, or set the input `version` or `binary`.'
    }
    cargo install --locked --path (Join-Path $sourceFolder 'cli') --root $folder
    if ($LASTEXITCODE -ne 0) { Fail 'jlkiln did not build.' }
    $program = [IO.Path]::Combine($folder, 'bin', 'jlkiln.exe')
} else {
    if ($version -notmatch '^[0-9][0-9A-Za-z.+-]*$') { Fail 'the input `version` must be a release such as 0.1.0, or `source`.' }
    $env:JLKILN_BIN = $folder
    $env:JLKILN_VERSION = $version
    $env:JLKILN_RELEASES = $releases
    $env:JLKILN_SHA256 = $env:JLKILN_ACTION_SHA256
    try {
        & (Join-Path $PSScriptRoot 'get.ps1')
    } catch {
        Fail "$_ Check the input ``version``, or set it to ``source``."
    }
    $program = Join-Path $folder 'jlkiln.exe'
}

Add-Line $env:GITHUB_OUTPUT "program=$program"
Add-Line $env:GITHUB_PATH (Split-Path -Parent $program)
