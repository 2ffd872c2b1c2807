"""Other libraries' envs under the contract. Each library is imported only when it is used."""
