import kerasrl

policy = kerasrl.dqn.learn("CartPole-v1", num_steps=50_000)
kerasrl.record(policy)
