from taxi_assets.cli import main

main()
