"""`python -m prefilter` is the `dali-prefilter` command."""

from prefilter.cli import main

main()
