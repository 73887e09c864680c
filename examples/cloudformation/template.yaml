Resources:
  Topic:
    Type: AWS::SNS::Topic
    Properties:
      TopicName: events
Outputs:
  Topic:
    Value:
      Ref: Topic
